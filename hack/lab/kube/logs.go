package kube

import (
	"bytes"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

// logHandler serves what `kubectl logs` asks of a kubelet.
func (k *Kubelet) logHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		if p := k.findPod(r.PathValue("namespace"), r.PathValue("pod")); p != nil {
			for _, c := range p.containers {
				if c.Name == r.PathValue("container") {
					c.serveLog(w, r)
					return
				}
			}
		}
		http.Error(w, "pod "+r.PathValue("pod")+" does not exist", http.StatusNotFound)
	})
	return mux
}

func (c *container) serveLog(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	c.mu.Lock()
	logs, run := c.logs, c.current
	c.mu.Unlock()
	if query.Get("previous") == "true" && run != nil { // between runs, the previous one is also the latest
		logs, run = logs[:len(logs)-1], nil
	}
	if len(logs) == 0 {
		http.Error(w, "container "+c.Name+" in pod "+c.pod.Name+" is waiting to start, or has no previous run", http.StatusBadRequest)
		return
	}
	text, err := os.ReadFile(logs[len(logs)-1])
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	sent := len(text)
	if count, err := strconv.Atoi(query.Get("tailLines")); err == nil && count >= 0 {
		lines := slices.Collect(bytes.Lines(text))
		text = bytes.Join(lines[max(0, len(lines)-count):], nil)
	}
	if limit, err := strconv.Atoi(query.Get("limitBytes")); err == nil && limit >= 0 {
		text = text[:min(limit, len(text))]
	}
	_, err = w.Write(text)
	for following := query.Get("follow") == "true" && run != nil; following && err == nil; {
		if http.NewResponseController(w).Flush() != nil || !sleep(r.Context(), 200*time.Millisecond) {
			return
		}
		c.mu.Lock()
		following = c.current == run
		c.mu.Unlock()
		text, err = os.ReadFile(logs[len(logs)-1])
		if err == nil {
			_, err = w.Write(text[sent:])
			sent = len(text)
		}
	}
}
