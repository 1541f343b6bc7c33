package simulator

import "slices"

// routeServerParts adds what lies below /servers/ID.
func (c *Cloud) routeServerParts() {
	const path = "/v2.1/servers/{id}"
	c.route(Nova, path+"/metadata", (*request).serverMetadata)
	c.route(Nova, path+"/metadata/{key}", (*request).serverMetadata)
	c.route(Nova, path+"/tags", (*request).serverTags)
	c.route(Nova, path+"/tags/{tag}", (*request).serverTags)
	c.route(Nova, "GET "+path+"/os-instance-actions", func(r *request) (int, any) { return 200, doc{"instanceActions": r.server()["_actions"]} })

	showInterface := func(port doc) doc {
		return doc{"port_id": port.id(), "net_id": port["network_id"], "mac_addr": port["mac_address"], "port_state": port["status"], "fixed_ips": port["fixed_ips"]}
	}
	c.route(Nova, "GET "+path+"/os-interface", func(r *request) (int, any) {
		return 200, doc{"interfaceAttachments": each(r.where("port", "device_id", r.server().id()), showInterface)}
	})
	c.route(Nova, "POST "+path+"/os-interface", func(r *request) (int, any) {
		d, in := r.settledServer("attach_interface"), r.wrapped("interfaceAttachment")
		var port doc
		if in.has("port_id") {
			port = r.see("port", in.str("port_id"))
		} else {
			port = r.create("port", doc{"network_id": in["net_id"], "_ephemeral": true})
		}
		bind(port, d, d.str("_host"))
		return 200, doc{"interfaceAttachment": showInterface(port)}
	})
	c.route(Nova, "DELETE "+path+"/os-interface/{part}", func(r *request) (int, any) {
		r.unbind(r.serverPart("port", "device_id"))
		return 202, nil
	})

	showAttachment := func(v doc) doc {
		return doc{"id": v.id(), "volumeId": v.id(), "serverId": v["_server"], "device": v["_device"]}
	}
	c.route(Nova, "GET "+path+"/os-volume_attachments", func(r *request) (int, any) {
		return 200, doc{"volumeAttachments": each(r.where("volume", "_server", r.server().id()), showAttachment)}
	})
	c.route(Nova, "POST "+path+"/os-volume_attachments", func(r *request) (int, any) {
		d, in := r.settledServer("attach_volume"), r.wrapped("volumeAttachment")
		volume := r.volume(in.str("volumeId"))
		if volume.str("status") != "available" {
			refuse(400, "Invalid volume: volume %s is %s, and must be available", volume.id(), volume["status"])
		}
		if here, there := d.str("OS-EXT-AZ:availability_zone"), volume.str("availability_zone"); r.traits.zonesMatch && here != there {
			refuse(400, "Invalid volume: Instance %s and volume %s are not in the same availability_zone. Instance is in %s. Volume is in %s",
				d.id(), volume.id(), here, there)
		}
		r.attach(volume, d, in.is("delete_on_termination"))
		return 200, doc{"volumeAttachment": showAttachment(volume)}
	})
	c.route(Nova, "DELETE "+path+"/os-volume_attachments/{part}", func(r *request) (int, any) {
		volume := r.serverPart("volume", "_server")
		if volume["_device"] == "/dev/vda" {
			refuse(400, "Cannot detach a root device volume")
		}
		volume.set(doc{"status": "available", "_server": ""})
		return 202, nil
	})
}

func (r *request) serverPart(kind, key string) doc {
	d := first(r.where(kind, key, r.settledServer("detach").id(), "id", r.arg("part")))
	if d == nil {
		refuse(404, "The %s %s is not attached.", kind, r.arg("part"))
	}
	return d
}

func (r *request) settledServer(action string) doc {
	d := r.server()
	if !oneOf(d.str("OS-EXT-STS:vm_state"), "active", "paused", "suspended", "stopped") {
		refuse(409, "Cannot '%s' instance %s while it is in vm_state %s", action, d.id(), d["OS-EXT-STS:vm_state"])
	}
	return d
}

func (r *request) serverMetadata() (int, any) {
	key, method, wrapper := r.arg("key"), r.http.Method, "metadata"
	metadata := r.server().sub("metadata").with(nil)
	if key != "" {
		wrapper = "meta"
		if method != "PUT" && !metadata.has(key) {
			refuse(404, "Metadata item was not found")
		}
	}
	if method != "GET" {
		d := r.settledServer("update metadata")
		if d[taskState] != nil {
			refuse(409, "Cannot 'update metadata' instance %s while it is in task_state %s", d.id(), d[taskState])
		}
		r.unlockedServer()
		if method == "DELETE" {
			delete(d.sub("metadata"), key)
			return 204, nil
		}
		r.checkBody(schema{wrapper: metadataField().needed()}, "body", r.body)
		if method == "PUT" && key == "" {
			clear(metadata)
		}
		metadata.set(r.body.sub(wrapper))
		d["metadata"] = metadata
	}
	if key != "" {
		metadata = metadata.only(key)
	}
	return 200, doc{wrapper: metadata}
}

func (r *request) serverTags() (int, any) {
	tag, method := r.arg("tag"), r.http.Method
	tags := r.server().strs("tags")
	held := slices.Contains(tags, tag)
	if r.version < 26 || tag != "" && method != "PUT" && !held {
		refuse(404, "The resource could not be found.")
	}
	switch {
	case method == "GET" && tag == "":
		return 200, doc{"tags": tags}
	case method == "GET", method == "PUT" && held:
		return 204, nil
	case method == "DELETE":
		r.settledServer("delete tag")["tags"] = keep(tags, func(other string) bool { return tag != "" && other != tag })
		return 204, nil
	case tag != "":
		r.body = doc{"tags": each(append(tags, tag), func(s string) any { return s })}
	}
	r.checkBody(schema{"tags": serverTags().needed()}, "body", r.body)
	r.settledServer("update tag")["tags"] = r.body.strs("tags")
	if tag != "" {
		return 201, nil
	}
	return 200, r.body
}
