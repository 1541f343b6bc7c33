package helm

// Files returns the chart's files by their path within it.
func (c *Chart) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, file := range c.files {
		files[file.Name] = file.Data
	}
	return files
}
