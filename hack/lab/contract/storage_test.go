package contract

import (
	"crypto/sha512"
	"fmt"
	"net/url"

	"github.com/google/uuid"
)

func images(s scene) {
	id := uuid.NewString()
	const create = "POST glance /images {name: twin, disk_format: qcow2, container_format: bare, tags: [t], mark: m, %s}"
	s.call(201, create, "id: "+id).is("status", "queued", "visibility", "shared", "owner", s.project, "size", "null", "mark", "m")
	s.call(409, create, "id: "+id)
	s.call(403, create, "visibility: public")
	s.call(400, create, "count: 1")
	s.call(204, "PUT glance /images/%s/file disk", id)
	s.call(409, "PUT glance /images/%s/file disk", id)
	s.call(200, "GET glance /images/%s", id).is("status", "active", "size", "4", "os_hash_algo",
		"sha512", "os_hash_value", fmt.Sprintf("%x", sha512.Sum512([]byte("disk"))))
	s.call(201, create, "")
	next := s.call(200, "GET glance /images?tag=t&mark=m&limit=1").is("images.#", "1").at("next")
	s.call(200, "GET glance %s%s", s.root("glance"), next[1:]).is("images.#", "1", "images.0.name", "twin")
	s.call(200, "GET glance /images?mark=other").is("images.#", "0")
	s.call(400, "PATCH glance /images/%s [{op: test, path: /mark, value: m}]", id)
	s.call(409, "PATCH glance /images/%s [{op: replace, path: /new, value: m}]", id)
	s.call(200, "PATCH glance /images/%s [{op: add, path: /new, value: v}, {op: replace, path: /os_hidden, value: true}]", id).is("new", "v")
	s.call(200, "GET glance /images?name=twin").is("images.#", "1")
	s.call(204, "DELETE glance /images/%s", id)
	s.call(404, "GET glance /images/%s", id)
	s.call(409, create, "id: "+id)
}

func volumes(s scene) {
	const create = "POST cinder%s /volumes {volume: {size: 1, %s}}"
	s.call(400, create, "", "availability_zone: az1").says("Availability zone 'az1' is invalid.")
	s.call(400, create, "@3.53", "tags: [a]")
	s.call(404, create, "", "volume_type: gold")
	s.call(400, create, "", "imageRef: "+s.image)
	id := s.call(202, create, "", "name: v, tags: [a], metadata: {k: v}").is("volume.status", "creating").at("volume.id")
	s.await("volume.status", "available", "GET cinder /volumes/%s", id).
		is("volume.availability_zone", "nova", "volume.bootable", "false", "volume.volume_type", "__DEFAULT__", "volume.attachments", "[]")
	s.call(200, "GET cinder /volumes/detail?metadata=%s", url.QueryEscape(`{"k":"v"}`)).is("volumes.#", "1")
	s.call(200, "GET cinder /volumes/detail?metadata=%s", url.QueryEscape(`{'k':'w'}`)).is("volumes.#", "0")
	s.call(202, "DELETE cinder /volumes/%s", id)
	s.await("", "404", "GET cinder /volumes/%s", id)
}

// attachedVolume makes the calls of the Cinder CSI driver.
func attachedVolume(s scene) {
	server := s.boot(202, "2.60", "m1.small", "name: holder, imageRef: %s, networks: [{port: %s}], availability_zone: az1", s.image, s.newPort()).at("server.id")
	id := s.call(202, "POST cinder /volumes {volume: {size: 1, name: pvc-1, metadata: {a.b/c: d}}}").at("volume.id")
	s.await("volume.status", "available", "GET cinder /volumes/%s", id)
	s.call(200, "GET cinder@3.34 /volumes/detail?name=pvc-1").is("volumes.#", "1")
	s.call(200, "GET cinder /volumes/detail?metadata=%s", url.QueryEscape(`{'a.b/c':'d'}`)).is("volumes.#", "1")
	s.await("server.status", "ACTIVE", "GET nova /servers/%s", server)

	const attach, extend = "POST nova /servers/%s/os-volume_attachments {volumeAttachment: {volumeId: %s}}", "POST cinder@%s /volumes/%s/action {os-extend: {new_size: %d}}"
	s.call(404, attach, server, uuid.NewString())
	s.call(200, attach, server, id).is("volumeAttachment.volumeId", id)
	s.await("volume.status", "in-use", "GET cinder /volumes/%s", id).is("volume.attachments.0.server_id", server)
	s.call(400, attach, server, id)
	s.call(400, extend, "3.41", id, 2)
	s.call(400, extend, "3.42", id, 1)
	s.call(202, extend, "3.42", id, 2)
	s.await("volume.size", "2", "GET cinder /volumes/%s", id)
	s.await("volume.status", "in-use", "GET cinder /volumes/%s", id)
	s.call(202, "DELETE nova /servers/%s/os-volume_attachments/%s", server, id)
	s.await("volume.status", "available", "GET cinder /volumes/%s", id).is("volume.attachments", "[]")

	// A data volume outlives its server.
	s.call(200, attach, server, id)
	s.await("volume.status", "in-use", "GET cinder /volumes/%s", id)
	s.call(204, "DELETE nova /servers/%s", server)
	s.await("", "404", "GET nova /servers/%s", server)
	s.await("volume.status", "available", "GET cinder /volumes/%s", id)
	s.call(202, "DELETE cinder /volumes/%s", id)
	s.await("", "404", "GET cinder /volumes/%s", id)
}
