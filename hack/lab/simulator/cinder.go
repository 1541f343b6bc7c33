package simulator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (c *Cloud) routeCinder() {
	for pattern, status := range map[string]int{"GET /{$}": 300, "GET /v3": 200} {
		c.routeOpen(Cinder, pattern, func(r *request) (int, any) {
			return status, doc{"versions": []doc{{
				"id": "v3.0", "status": "CURRENT", "version": fmt.Sprint("3.", c.newest(Cinder)), "min_version": "3.0", "links": r.self("/v3/"),
			}}}
		})
	}
	route := func(method, path string, h handler) {
		c.route(Cinder, method+" /v3/{project}"+path, func(r *request) (int, any) {
			if r.arg("project") != r.token.project {
				refuse(400, "Malformed request url")
			}
			return h(r)
		})
	}
	c.routeQuotas(Cinder, "/v3/{project}/os-quota-sets/{of}", "quota_set")
	route("GET", "/limits", absoluteLimits(
		map[string]string{
			"maxTotalVolumes": "volumes", "maxTotalVolumeGigabytes": "gigabytes", "maxTotalSnapshots": "snapshots",
			"maxTotalBackups": "backups", "maxTotalBackupGigabytes": "backup_gigabytes",
		},
		map[string]string{
			"totalVolumesUsed": "volumes", "totalGigabytesUsed": "gigabytes", "totalSnapshotsUsed": "snapshots",
			"totalBackupsUsed": "backups", "totalBackupGigabytesUsed": "backup_gigabytes",
		}))
	route("GET", "/os-availability-zone", zoneList(c.volumeZones()...))
	route("GET", "/snapshots", answer(doc{"snapshots": []doc{}}))
	route("GET", "/snapshots/detail", answer(doc{"snapshots": []doc{}}))
	route("GET", "/types", func(r *request) (int, any) {
		return r.collection("volume_types", r.where("volume_type"), func(doc) bool { return true }, func(d doc) doc { return d.public() })
	})
	route("GET", "/types/{id}", func(r *request) (int, any) {
		return 200, doc{"volume_type": r.volumeType(strings.Replace(r.arg("id"), "default", "__DEFAULT__", 1)).public()}
	})
	route("POST", "/types", func(r *request) (int, any) {
		r.needAdmin("volume_extension:type_create")
		return 200, doc{"volume_type": r.newVolumeType(r.wrapped("volume_type")).public()}
	})
	route("GET", "/volumes", func(r *request) (int, any) {
		return r.listVolumes(func(d doc) doc { return d.only("id", "name", "links") })
	})
	route("GET", "/volumes/detail", func(r *request) (int, any) { return r.listVolumes(showVolume) })
	route("GET", "/volumes/{id}", func(r *request) (int, any) { return 200, doc{"volume": showVolume(r.volume(r.arg("id")))} })
	route("POST", "/volumes", (*request).postVolume)
	route("PUT", "/volumes/{id}", func(r *request) (int, any) {
		d := r.volume(r.arg("id"))
		d.set(r.wrapped("volume").only("name", "description", "metadata"))
		return 200, doc{"volume": showVolume(d)}
	})
	route("POST", "/volumes/{id}/metadata", func(r *request) (int, any) {
		d := r.volume(r.arg("id"))
		d["metadata"] = d.sub("metadata").with(r.wrapped("metadata"))
		return 200, d.only("metadata")
	})
	route("POST", "/volumes/{id}/action", func(r *request) (int, any) {
		d, size := r.volume(r.arg("id")), r.wrapped("os-extend").num("new_size")
		if status := d.str("status"); status != "available" && (status != "in-use" || r.version < 42) {
			refuse(400, "Invalid volume: Volume %s status must be '{'status': 'available'}' to extend, currently %s.", d.id(), status)
		}
		if size <= d.num("size") {
			refuse(400, "Invalid input received: New size for extend must be greater than current size. (current: %d, extended: %d).", d.num("size"), size)
		}
		d["size"] = size
		return 202, nil
	})
	route("DELETE", "/volumes/{id}", func(r *request) (int, any) {
		d := r.volume(r.arg("id"))
		if !oneOf(d.str("status"), "available", "error") {
			refuse(400, "Invalid volume: Volume status must be available or error or error_restoring or error_extending or error_managing "+
				"and must not be migrating, attached, belong to a group, have snapshots, awaiting a transfer, or be disassociated from snapshots after volume transfer.")
		}
		r.deleteVolume(d)
		return 202, nil
	})
}

func zoneList(zones ...string) handler {
	return answer(doc{"availabilityZoneInfo": each(zones, func(zone string) doc { return doc{"zoneName": zone, "zoneState": doc{"available": true}} })})
}

func (c *Cloud) volumeZones() []string {
	if c.traits.zonesDiffer {
		return []string{"storage1", "storage2"}
	}
	if c.traits.zonesMatch {
		return []string{"az1", "az2"}
	}
	return []string{"nova"}
}

func (r *request) newVolumeType(in doc) doc {
	if len(r.where("volume_type", "name", in.str("name"))) > 0 {
		refuse(409, "Volume Type %s already exists.", in.str("name"))
	}
	return r.insert("volume_type", doc{"is_public": true, "os-volume-type-access:is_public": true, "description": nil, "extra_specs": doc{}}.with(in))
}

func (r *request) volumeType(nameOrID string) doc {
	d := first(append(r.where("volume_type", "id", nameOrID), r.where("volume_type", "name", nameOrID)...))
	if d == nil {
		refuse(404, "Volume type with name %s could not be found.", nameOrID)
	}
	return d
}

func (r *request) volume(id string) doc {
	d := r.find("volume", id)
	if !r.owns(d) {
		refuse(404, "Volume %s could not be found.", id)
	}
	return d
}

func showVolume(d doc) doc {
	attachments := []doc{}
	if server := d.str("_server"); server != "" && d.str("status") == "in-use" {
		attachments = append(attachments, doc{
			"id": d.id(), "attachment_id": d.id(), "volume_id": d.id(), "server_id": server, "device": d["_device"], "host_name": nil, "attached_at": d["updated_at"],
		})
	}
	return d.public("project_id").with(doc{"attachments": attachments, "os-vol-tenant-attr:tenant_id": d.owner()})
}

func (r *request) listVolumes(view func(doc) doc) (int, any) {
	var metadata map[string]string
	if filter := r.query.Get("metadata"); filter != "" && json.Unmarshal([]byte(strings.ReplaceAll(filter, "'", `"`)), &metadata) != nil {
		refuse(400, "Invalid filter metadata.")
	}
	return r.collection("volumes", newestFirst(r.listed("volume")), func(d doc) bool {
		for key, value := range metadata {
			if !d.sub("metadata").has(key) || !equal(d.sub("metadata").str(key), value) {
				return false
			}
		}
		mine := d.owner() == r.token.project
		if r.isAdmin() && r.flag("all_tenants") {
			mine = r.matches(d, "project_id")
		}
		return mine && r.matches(d, "name", "status", "bootable", "availability_zone")
	}, view)
}

func (r *request) postVolume() (int, any) {
	in, optional := r.wrapped("volume"), text(0, 255).null()
	fields := schema{
		"size": number(1, 1<<31).needed(), "name": optional, "description": optional, "availability_zone": optional, "volume_type": optional,
		"imageRef": optional, "metadata": object().null(), "multiattach": boolean().null(),
		"snapshot_id": optional, "source_volid": optional, "consistencygroup_id": optional, "backup_id": optional,
	}
	if r.version < 53 {
		in = in.public(keep(in.keys(), func(key string) bool {
			_, known := fields[key]
			return !known
		})...)
	}
	r.checkBody(fields, "volume", in)
	d := r.newVolume(r.token.project, in)
	status := "available"
	if r.failingVolumes {
		status = "error"
	}
	r.later(r.delays.Volume, func(*request) { d.set(doc{"status": status, "updated_at": now(micros)}) })
	return 202, doc{"volume": showVolume(d)}
}

func (r *request) newVolume(project string, in doc) doc {
	size, zone := in.num("size"), cmp.Or(in.str("availability_zone"), r.volumeZones()[0])
	volumeType := r.volumeType(cmp.Or(in.str("volume_type"), "__DEFAULT__"))
	kind := volumeType.str("name")
	if least, err := strconv.Atoi(volumeType.sub("extra_specs").str("provisioning:min_vol_size")); err == nil && size < least {
		refuse(400, "Invalid input received: Specified volume size of '%d' is less than the minimum required size of '%d' for volume type '%s'.", size, least, kind)
	}
	if !slices.Contains(r.volumeZones(), zone) {
		refuse(400, "Availability zone '%s' is invalid.", zone)
	}
	d := doc{
		"project_id": project, "user_id": r.token.user, "name": in["name"], "description": in["description"], "size": size, "status": "creating",
		"availability_zone": zone, "volume_type": kind, "metadata": doc{}.with(in.sub("metadata")), "bootable": "false", "encrypted": false,
		"multiattach": false, "snapshot_id": nil, "source_volid": nil, "created_at": now(micros), "updated_at": nil, "links": []doc{},
	}
	if id := in.str("imageRef"); id != "" {
		image := r.usableImage(id)
		if image.str("status") != "active" {
			refuse(400, "Invalid image identifier or unable to access requested image.")
		}
		if size < diskNeeded(image) {
			refuse(400, "Invalid input received: Volume size %dGB cannot be smaller than the image minDisk size %dGB.", size, diskNeeded(image))
		}
		d.set(doc{"bootable": "true", "volume_image_metadata": doc{"image_id": id, "image_name": image.str("name")}})
	}
	limits := r.limits(Cinder, project)
	if most := limits.num("per_volume_gigabytes"); most >= 0 && size > most {
		refuse(413, "VolumeSizeExceedsLimit: Requested volume size %dG is larger than maximum allowed limit %dG.", size, most)
	}
	for _, suffix := range []string{"", "_" + kind} {
		if quota := "gigabytes" + suffix; !r.fits(Cinder, project, quota, size) {
			refuse(413, "VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed %s quota. Requested %dG, quota is %dG and %dG has been consumed.",
				quota, size, limits.num(quota), r.used(project, quota))
		}
		if quota := "volumes" + suffix; !r.fits(Cinder, project, quota, 1) {
			refuse(413, "VolumeLimitExceeded: Maximum number of volumes allowed (%d) exceeded for quota '%s'.", limits.num(quota), quota)
		}
	}
	return r.insert("volume", d)
}

func (c *Cloud) deleteVolume(d doc) {
	d["status"] = "deleting"
	c.later(c.delays.Volume, func(*request) { c.remove("volume", d) })
}
