// Package seaweed runs SeaweedFS as an S3 server with one key, on loopback.
package seaweed

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/process"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
)

// Program is the name of SeaweedFS in .tools/bin.
const Program = "weed"

const (
	startTimeout = 2 * time.Minute
	identities   = `{"identities": [{"name": "lab", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`
)

// Server is a running S3 server. It starts with no bucket.
type Server struct {
	// Endpoint is its URL.
	Endpoint                     string
	AccessKeyID, SecretAccessKey string

	dir     string
	process *os.Process
	done    <-chan error
	// sockets are those that SeaweedFS makes in /tmp, whatever it is told.
	sockets []string
}

// Start starts a server. ctx bounds only the start; Close ends the server and removes its data.
func Start(ctx context.Context) (*Server, error) {
	program, err := programs.Find(Program)
	if err != nil {
		return nil, err
	}
	s := &Server{AccessKeyID: "lab", SecretAccessKey: rand.Text()}
	if s.dir, err = os.MkdirTemp("", "s3"); err != nil {
		return nil, err
	}
	if err := s.start(ctx, program); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		s.Close()
		return nil, fmt.Errorf("start SeaweedFS: %w\n%s", err, log[max(0, len(log)-4096):])
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, program string) error {
	ports := []string{"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"}
	addresses, err := process.FreeAddresses(len(ports))
	if err != nil {
		return err
	}
	s.Endpoint = "http://" + addresses[0].String()
	if err := os.WriteFile(filepath.Join(s.dir, "s3.json"), fmt.Appendf(nil, identities, s.AccessKeyID, s.SecretAccessKey), 0o600); err != nil {
		return err
	}
	host := addresses[0].Addr().String()
	cmd := exec.Command(program, "server", "-dir="+s.dir, "-ip="+host, "-ip.bind="+host,
		"-master.telemetry=false", "-master.telemetry.url=", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=200", "-volume.minFreeSpace=0",
		"-filer", "-filer.localSocket="+filepath.Join(s.dir, "filer.sock"),
		"-s3", "-s3.config=s3.json", "-s3.localSocket="+filepath.Join(s.dir, "s3.sock"), "-s3.port.iceberg=0", "-s3.iam=false")
	for i, flag := range ports {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s=%d", flag, addresses[i].Port()))
		if part, isGRPC := strings.CutSuffix(flag, ".port.grpc"); isGRPC {
			s.sockets = append(s.sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, addresses[i].Port()))
		}
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	// A bare environment keeps the caller's AWS_* and proxy variables, and the settings in their home, out.
	cmd.Dir, cmd.Env = s.dir, []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}
	cmd.Stdout, cmd.Stderr = log, log
	if s.done, err = process.Start(cmd, true); err != nil {
		return err
	}
	s.process = cmd.Process
	return s.await(ctx)
}

// await returns once S3 answers, which it does after the other parts have started. A first upload may wait some seconds more.
func (s *Server) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Second}
	for {
		if response, err := client.Get(s.Endpoint + "/status"); err == nil {
			return response.Body.Close()
		}
		select {
		case err := <-s.done:
			s.process = nil
			return fmt.Errorf("it has ended: %w", err)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Vars returns the variables that point a client of S3 at the server, as NAME=VALUE.
func (s *Server) Vars() []string {
	return []string{"AWS_ENDPOINT_URL=" + s.Endpoint, "AWS_ACCESS_KEY_ID=" + s.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + s.SecretAccessKey}
}

// Close ends the server.
func (s *Server) Close() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.done
		s.process = nil
	}
	for _, path := range append(s.sockets, s.dir) {
		_ = os.RemoveAll(path)
	}
}
