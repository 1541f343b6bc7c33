package contract

func shelvedServers(s scene) {
	const act, get = "POST nova@%s /servers/%s/action {%s}", "GET nova /servers/%s"
	const images = "GET glance /images?name=napper-shelved"
	port := s.newPort()
	local := s.boot(202, "2.60", "m1.small", "name: napper, imageRef: %s, networks: [{port: %s}]", s.image, port).at("server.id")
	onVolume := s.boot(202, "2.60", "m1.diskless", "name: sleeper, networks: none, availability_zone: az2, %s", s.bootVolume(2)).at("server.id")
	for _, id := range []string{local, onVolume} {
		s.await("server.status", "ACTIVE", get, id)
		s.call(409, act, "2.67", id, "unshelve: null")
		s.call(202, act, "2.67", id, "shelve: null")
		s.await("server.status", "SHELVED_OFFLOADED", get, id).is("server.hostId", "")
		s.await("server.OS-EXT-STS:task_state", "null", get, id)
	}
	s.call(200, images).is("images.#", "1", "images.0.instance_uuid", local, "images.0.visibility", "private", "images.0.tags", "[]")
	s.call(200, "GET glance /images?name=sleeper-shelved").is("images.#", "0")
	s.call(200, "GET neutron /ports/%s", port).is("port.device_id", local)
	s.call(409, act, "2.67", local, "shelve: null")
	s.call(409, "POST nova /servers/%s/metadata {metadata: {c: d}}", local)

	s.call(400, act, "2.77", local, "unshelve: {availability_zone: az9}")
	s.call(202, act, "2.77", local, "unshelve: {availability_zone: az2}")
	s.call(202, act, "2.67", onVolume, "unshelve: null")
	for _, id := range []string{local, onVolume} {
		s.await("server.status", "ACTIVE", get, id).is("server.OS-EXT-AZ:availability_zone", "az2")
	}
	s.await("images.#", "0", images)

	s.call(202, act, "2.67", local, "shelve: null")
	s.await("server.status", "SHELVED_OFFLOADED", get, local)
	for _, id := range []string{local, onVolume} {
		s.call(204, "DELETE nova /servers/%s", id)
		s.await("", "404", get, id)
	}
	s.await("images.#", "0", images)
}
