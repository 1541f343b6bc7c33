package simulator

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// build is the work of Nova's scheduler and compute service.
func (r *request) build(server doc, networks, disks []doc) {
	if server[taskState] != "scheduling" {
		return // deleted, or given a status by a test
	}
	server["_asked_zone"] = server[zoneField]
	host, zone := r.schedule(server)
	if host == "" {
		setFault(server, "No valid host was found. ")
		return
	}
	if r.failingServers != nil && r.failingServers.MatchString(server.str("name")) {
		setFault(server, r.serverFault)
		return
	}
	server[zoneField] = zone
	if no := attempt(func() { r.equip(server, host, networks, disks) }); no != nil {
		r.release(server)
		setFault(server, fmt.Sprintf("Build of instance %s aborted: %s", server.id(), no.message))
		return
	}
	place(server, host, zone)
	server[taskState] = "spawning"
	launch := func(*request) {
		if server[taskState] == "spawning" {
			server["OS-SRV-USG:launched_at"] = now(micros)
			setStatus(server, "ACTIVE")
		}
	}
	if r.delays.Spawn == 0 {
		launch(r)
	} else {
		r.later(r.delays.Spawn, launch)
	}
}

func place(server doc, host, zone string) {
	server.set(doc{"_host": host, "hostId": fmt.Sprintf("%x", sha256.Sum224([]byte(server.owner()+host))), zoneField: zone})
}

func (r *request) schedule(server doc) (host, zone string) {
	if server.sub("_flavor").sub("extra_specs").has("resources:VGPU") {
		return "", ""
	}
	zones, group := map[string]string{"compute1": "az1", "compute2": "az1", "compute3": "az2"}, r.find("server_group", server.str("_group"))
	peers := func(host string) int { return len(r.where("server", "_group", server.str("_group"), "_host", host)) }
	placed := peers("compute1") + peers("compute2") + peers("compute3")
	hosts := keep([]string{"compute1", "compute2", "compute3"}, func(host string) bool {
		return oneOf(server.str(zoneField), "", zones[host]) &&
			(r.full == nil || !r.full(server.sub("_flavor").str("name"), zones[host])) &&
			(group["policy"] != "anti-affinity" || peers(host) < max(group.sub("rules").num("max_server_per_host"), 1)) &&
			(group["policy"] != "affinity" || peers(host) == placed)
	})
	if len(hosts) == 0 {
		return "", ""
	}
	host = slices.MinFunc(hosts, func(a, b string) int { return peers(a) - peers(b) })
	return host, zones[host]
}

func (r *request) equip(server doc, host string, networks, disks []doc) {
	for _, nic := range networks {
		var port doc
		if id := nic.str("port"); id != "" {
			port = r.see("port", id)
		} else {
			port = r.create("port", nic)
		}
		bind(port, server, host)
		r.plugged = append(r.plugged, port.id())
	}
	for _, disk := range disks {
		if r.traits.noCinder {
			refuse(500, "public endpoint for volumev3 service not found")
		}
		volume := r.find("volume", disk.str("uuid"))
		if disk.str("source_type") != "volume" {
			volume = r.newVolume(server.owner(), doc{
				"name": "", "description": "", "size": disk["volume_size"], "volume_type": disk["volume_type"], "imageRef": disk["uuid"],
			})
			if r.quirks.slowBootVolumes {
				// Nova's own delete is refused in this state, and it has not stored the ID yet.
				volume["status"] = "downloading"
				refuse(500, "Volume %s did not finish being created even after we waited 187 seconds or 61 attempts. And its status is downloading.", volume.id())
			}
		}
		r.attach(volume, server, disk.is("delete_on_termination"))
	}
}

func bind(port, server doc, host string) {
	if port.str("device_id") != "" {
		refuse(409, "Port %s is still in use.", port.id())
	}
	port.set(doc{"device_id": server.id(), "device_owner": "compute:" + server.str(zoneField), "binding:host_id": host, "status": "ACTIVE"})
	revise(port)
}

func (c *Cloud) unbind(port doc) {
	port.set(doc{"device_id": "", "device_owner": "", "binding:host_id": "", "status": "DOWN"})
	revise(port)
	if port.is("_ephemeral") {
		c.removePorts(port)
	}
}

func (c *Cloud) attach(volume, server doc, ephemeral bool) {
	index := len(c.where("volume", "_server", server.id(), "status", "in-use"))
	if server.str("_image") != "" {
		index++
	}
	volume.set(doc{
		"status": "in-use", "updated_at": now(micros), "_server": server.id(), "_ephemeral": ephemeral, "_device": fmt.Sprintf("/dev/vd%c", 'a'+rune(index)),
	})
}

// release frees a server's ports and volumes, and deletes those that go with it.
func (c *Cloud) release(server doc) {
	for _, port := range c.where("port", "device_id", server.id()) {
		c.unbind(port)
	}
	for _, volume := range c.where("volume", "_server", server.id()) {
		volume.set(doc{"status": "available", "_server": ""})
		if volume.is("_ephemeral") {
			c.deleteVolume(volume)
		}
	}
}
