package backup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

// Request is a snapshot that a user asks for.
type Request struct {
	// Node is the control plane to take it from. The default is etcd's leader.
	Node talos.NodeRef
	// ControlPlanes are those to choose from. The default is those that etcd lists.
	ControlPlanes []talos.NodeRef
	// Out receives the snapshot. Without it Path does, which is a file, a pipe, or
	// a folder in which the file's name starts with Name. No snapshot is overwritten.
	Out        io.Writer
	Path, Name string
	Recipients []string
}

// Taken is a snapshot that was written and checked.
type Taken struct {
	Path string `json:"path,omitempty"`
	Node string `json:"node"`
	// Bytes is the size before encryption.
	Bytes     int64 `json:"bytes"`
	Encrypted bool  `json:"encrypted"`
}

// Run takes the snapshot.
func (r Request) Run(ctx context.Context, report progress.Reporter, talosClient *talos.Client) (*Taken, error) {
	taken := &Taken{Encrypted: len(r.Recipients) > 0}
	if r.Out == nil {
		pipe, err := r.resolvePath()
		taken.Path = r.Path
		if err != nil {
			return nil, err
		} else if pipe != nil {
			defer func() { _ = pipe.Close() }() // A pipe holds nothing back.
			r.Out = pipe
		}
	}
	task := report.Task("", "snapshot of etcd")
	err := task.Run(func() error {
		member, err := r.chooseMember(ctx, report, talosClient)
		if err != nil {
			return err
		}
		taken.Node = member.Name
		task.Status("from %s", member.Name)
		node := talosClient.Node(member.Address)
		from, next := fromEtcd(node), "Try again, or name another control plane with --nodes."
		if !member.Runs {
			from = fromDisk(node)
			next += " Only the role os:admin may read the file."
		}
		if r.Out != nil {
			taken.Bytes, err = take(ctx, from, r.Out, r.Recipients)
		} else {
			taken.Bytes, err = save(ctx, from, r.Path, r.Recipients)
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		return problem.New("no snapshot was taken from %s: %s", member.Name, talos.Reason(err)).Next("%s", next)
	})
	if err != nil {
		return nil, err
	}
	return taken, nil
}

// resolvePath sets Path to the file to write. If Path names a pipe or a device, it opens and returns that instead.
func (r *Request) resolvePath() (pipe *os.File, err error) {
	if r.Path != "" && os.IsPathSeparator(r.Path[len(r.Path)-1]) {
		if err := os.MkdirAll(r.Path, 0o700); err != nil {
			return nil, problem.Usage("make the folder for the snapshot: %w", err).Next("If a file has that name, move it away.")
		}
	}
	switch info, err := os.Stat(r.Path); {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(filepath.Dir(r.Path)); err != nil {
			return nil, problem.Usage("there is no folder %s", filepath.Dir(r.Path)).Next("Make it first. A name that ends in a slash is a folder, and is made for you.")
		}
	case err != nil:
		return nil, problem.Usage("%w", err)
	case info.IsDir():
		r.Path = filepath.Join(r.Path, fileName(r.Name+"-", r.Recipients))
	case !info.Mode().IsRegular():
		return os.OpenFile(r.Path, os.O_WRONLY, 0)
	case info.Size() > 0 && !looksLikeSnapshot(r.Path):
		return nil, problem.Usage("%s exists, and is no snapshot", r.Path).Next("Name another file.")
	}
	r.Path, err = atomicfile.Resolve(r.Path)
	return nil, err
}

func looksLikeSnapshot(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	start := make([]byte, 20)
	_, err = io.ReadFull(file, start)
	return err == nil && (strings.HasPrefix(string(start), "age-encryption.org/") || bytes.HasSuffix(start, []byte(boltMagic)))
}

// namedMember checks that the control plane which the user named can give a snapshot.
func (r Request) namedMember(ctx context.Context, report progress.Reporter, talosClient *talos.Client) (etcd.Answer, error) {
	answer := etcd.Survey(ctx, talosClient, []talos.NodeRef{r.Node})[0]
	switch {
	case answer.Silent != nil:
		return answer, problem.New("%s does not answer: %w", answer.Name, answer.Silent).Next("Name another control plane, or leave out --nodes.")
	case !answer.HasData:
		return answer, problem.New("%s holds no data of etcd", answer.Name).Next("Name a control plane that was a member, or leave out --nodes.")
	case !answer.Runs:
		report.Warn("etcd does not answer on %s, so its database file is read, which may lack the latest writes", answer.Name)
	case !answer.Led:
		report.Warn("the member on %s knows no leader, so it may lack the latest writes", answer.Name)
	}
	return answer, nil
}

// chooseMember returns the member to take the snapshot from: the named one, the leader, or one that knows a leader. It
// never picks a member without a leader by itself, since scheduled backups would keep succeeding with old data.
func (r Request) chooseMember(ctx context.Context, report progress.Reporter, talosClient *talos.Client) (none etcd.Answer, err error) {
	if r.Node.Address != "" {
		return r.namedMember(ctx, report, talosClient)
	}
	if r.ControlPlanes == nil {
		r.ControlPlanes, err = etcd.ControlPlanes(ctx, talosClient)
	}
	var members etcd.Members
	if err == nil {
		members, err = etcd.Read(ctx, talosClient, r.ControlPlanes)
	}
	if err != nil {
		return none, problem.New("%w", err).Next("If etcd has lost its quorum, name a control plane that still runs with --nodes.")
	}
	// An alarm, such as for a full database, leaves no member healthy, and calls for a snapshot all the more.
	best := slices.IndexFunc(r.ControlPlanes, func(node talos.NodeRef) bool { return members.Leads(node.Name) })
	if best < 0 {
		best = slices.IndexFunc(etcd.Survey(ctx, talosClient, r.ControlPlanes), func(answer etcd.Answer) bool { return answer.Led })
	}
	if best < 0 {
		return none, problem.New("etcd has just lost its leader").Next("Try again.")
	}
	if unhealthy := members.Unhealthy(); unhealthy != "" {
		report.Warn("%s", unhealthy)
	}
	return etcd.Answer{NodeRef: r.ControlPlanes[best], Runs: true}, nil
}
