package simulator

import (
	"cmp"
	"slices"
)

// KeepShelved is Nova's shelved_offload_time of -1: a server without a boot volume stays SHELVED, on its host.
func (c *Cloud) KeepShelved() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quirks.keepShelved = true
}

// shelve turns a local disk into an image, and takes the server off its host.
func (r *request) shelve() {
	d := r.begin("shelve", "shelving", "ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED")
	if d.str("_image") == "" {
		r.then(d, func(r *request) { r.offload(d) })
		return
	}
	// The snapshot inherits the properties of the server's image, and none of its tags.
	image := doc{}
	for key, value := range r.find("image", d.str("_image")).public() {
		if _, core := imageSchema()[key]; !core {
			image[key] = value
		}
	}
	image = r.insert("image", imageSchema().filled(doc{}).with(image).with(doc{
		"name": d.str("name") + "-shelved", "status": "queued", "visibility": "private", "owner": d.owner(), "project_id": d.owner(),
		"disk_format": "qcow2", "container_format": "bare", "image_type": "snapshot", "instance_uuid": d.id(), "base_image_ref": d["_image"],
		"size": nil, "created_at": now(zulu), "updated_at": now(zulu),
	}))
	d["_shelved_image"] = image.id()
	r.then(d, func(r *request) {
		d[taskState] = "shelving_image_uploading"
		r.then(d, func(r *request) {
			if r.traits.glance.ReadOnlyStore {
				r.dropShelvedImage(d)
				d[taskState] = nil
				return
			}
			image.set(doc{"status": "active", "size": 1 << 30})
			setStatus(d, "SHELVED")
			if !r.quirks.keepShelved {
				r.offload(d)
			}
		})
	})
}

func (r *request) offload(server doc) {
	setStatus(server, "SHELVED_OFFLOADED")
	server.set(doc{"_host": nil, "hostId": "", zoneField: ""})
	for _, port := range r.where("port", "device_id", server.id()) {
		port.set(doc{"binding:host_id": "", "status": "DOWN"})
		revise(port)
	}
}

// unshelve schedules an offloaded server anew. If no host has room, it stays as it was, and has no fault.
func (r *request) unshelve(in doc) {
	zone := ""
	if r.version >= 77 {
		zone = in.str("availability_zone")
	}
	if zone != "" && r.server()["status"] == "SHELVED" {
		refuse(409, "Specifying an availability zone or a host is only supported when the server status is SHELVED_OFFLOADED.")
	}
	if zone != "" && !slices.Contains([]string{"az1", "az2"}, zone) {
		refuse(400, "The requested availability zone is not available")
	}
	d := r.begin("unshelve", "unshelving", "SHELVED", "SHELVED_OFFLOADED")
	d["_asked_zone"] = cmp.Or(zone, d.str("_asked_zone"))
	r.then(d, func(r *request) {
		if d["_host"] == nil {
			host, zone := r.schedule(d.with(doc{zoneField: d["_asked_zone"]}))
			if host == "" {
				d[taskState] = nil
				return
			}
			place(d, host, zone)
			for _, port := range r.where("port", "device_id", d.id()) {
				port.set(doc{"device_owner": "compute:" + zone, "binding:host_id": host, "status": "ACTIVE"})
				revise(port)
			}
		}
		d[taskState] = "spawning"
		r.then(d, func(r *request) {
			r.dropShelvedImage(d)
			d["OS-SRV-USG:launched_at"] = now(micros)
			setStatus(d, "ACTIVE")
		})
	})
}

func (c *Cloud) dropShelvedImage(server doc) {
	if image := c.find("image", server.str("_shelved_image")); image != nil {
		c.remove("image", image)
	}
	delete(server, "_shelved_image")
}
