package infra

// DoomedVolumes lists the volumes that Nova deletes with the server, if its boot volume is not the only one.
func (s *Server) DoomedVolumes() (ids []string) {
	for _, volume := range s.Volumes {
		if volume.DeleteOnTermination {
			ids = append(ids, volume.ID)
		}
	}
	if len(ids) == 1 && s.volumeGiB() > 0 {
		return nil
	}
	return ids
}
