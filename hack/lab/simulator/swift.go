package simulator

import (
	"bytes"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// container holds Swift's objects by name. They are in no Inventory, as they outlive a cluster.
type container map[string]blob

type blob struct {
	content  []byte
	hash     string
	modified time.Time
}

func (c *Cloud) routeSwift() {
	c.containers = map[string]container{}
	c.routes[Swift] = http.NewServeMux()
	c.routes[Swift].HandleFunc("/", func(w http.ResponseWriter, in *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		r := &request{Cloud: c, service: Swift, http: in, query: in.URL.Query(), header: w.Header()}
		if no := attempt(func() { r.serveSwift(w) }); no != nil {
			w.Header().Set("Content-Type", "text/html; charset=UTF-8")
			w.WriteHeader(no.status)
			fmt.Fprintf(w, "<html><h1>%s</h1><p>%s</p></html>", http.StatusText(no.status), no.message)
		}
	})
}

func (r *request) serveSwift(w http.ResponseWriter) {
	r.authenticate()
	account, path := "AUTH_"+r.token.project, strings.TrimPrefix(r.http.URL.Path, "/v1/")
	asked := account
	if !r.traits.oddCatalog {
		asked, path, _ = strings.Cut(path, "/")
	}
	if asked != account || !slices.Contains(r.token.roles, "member") {
		refuse(403, "Access was denied to this resource.")
	}
	name, key, _ := strings.Cut(path, "/")
	objects := r.containers[account+"/"+name]
	switch {
	case name == "":
		w.WriteHeader(204)
	case key == "" && r.http.Method == "PUT" && objects == nil:
		r.containers[account+"/"+name] = container{}
		w.WriteHeader(201)
	case objects == nil:
		refuse(404, "The resource could not be found.")
	case key != "":
		r.serveObject(w, objects, key)
	case r.http.Method == "GET":
		r.listObjects(w, objects)
	case r.http.Method == "PUT":
		w.WriteHeader(202)
	case r.http.Method == "DELETE" && len(objects) > 0:
		refuse(409, "There was a conflict when trying to complete your request.")
	case r.http.Method == "DELETE":
		delete(r.containers, account+"/"+name)
		w.WriteHeader(204)
	default:
		w.WriteHeader(204)
	}
}

func (r *request) listObjects(w http.ResponseWriter, objects container) {
	limit, err := strconv.Atoi(r.query.Get("limit"))
	if err != nil {
		limit = 10000
	}
	if r.traits.smallPages {
		limit = min(limit, 2)
	}
	page := []doc{}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		if len(page) < limit && name > r.query.Get("marker") && strings.HasPrefix(name, r.query.Get("prefix")) {
			o := objects[name]
			page = append(page, doc{"name": name, "bytes": len(o.content), "hash": o.hash, "last_modified": o.modified.UTC().Format(micros)})
		}
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	_ = json.NewEncoder(w).Encode(page)
}

func (r *request) serveObject(w http.ResponseWriter, objects container, key string) {
	stored, exists := objects[key]
	switch {
	case r.http.Method == "PUT" && exists && r.http.Header.Get("If-None-Match") == "*":
		refuse(412, "A precondition for this request was not met.")
	case r.http.Method == "PUT":
		content := r.http.Context().Value(callKey{}).(*Call).Body
		hash := fmt.Sprintf("%x", md5.Sum(content))
		if !oneOf(strings.Trim(r.http.Header.Get("ETag"), `"`), "", hash) {
			refuse(422, "Unable to process the contained instructions")
		}
		objects[key] = blob{content, hash, time.Now()}
		w.Header().Set("ETag", hash)
		w.WriteHeader(201)
	case !exists:
		refuse(404, "The resource could not be found.")
	case r.http.Method == "DELETE":
		delete(objects, key)
		w.WriteHeader(204)
	default:
		w.Header().Set("ETag", stored.hash)
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r.http, "", stored.modified, bytes.NewReader(stored.content))
	}
}
