package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
	"github.com/openstack-talos/openstack-talos/hack/lab/realtalos"
	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
)

// What a lab can run on its servers.
const (
	StandIn = "stand-in"
	Talos   = "talos"
)

// nodes are what runs on the cloud's servers.
type nodes interface {
	Update(*cloudview.Snapshot)
	Settle()
	Close()
}

// prepareNodes refuses what cannot work, before anything is started.
func prepareNodes(opts Options) error {
	switch cmp.Or(opts.Nodes, StandIn) {
	case StandIn:
		if opts.TalosImage != "" {
			return errors.New("only real nodes boot an image; add --nodes talos")
		}
		for _, name := range kube.Programs() {
			if _, err := programs.Find(name); err != nil && !opts.NoKubernetes && !opts.CloudOnly {
				return err
			}
		}
		return nil
	case Talos:
		if opts.Cloud == OpenStack {
			return errors.New("real nodes need the simulated cloud, as the real one's catalog names loopback, which they cannot reach")
		}
		if opts.NoKubernetes {
			return errors.New("real nodes start Kubernetes themselves; leave out --no-kubernetes")
		}
		return realtalos.AddOutside()
	default:
		return fmt.Errorf("there are no nodes %q; choose %s or %s", opts.Nodes, StandIn, Talos)
	}
}

func (l *Lab) startNodes(opts Options, logDir string, network *packets.Network) (nodes, error) {
	if opts.Nodes != Talos {
		l.fleet = talos.New(talos.Options{
			Dir: l.Dir, LogDir: logDir, NoKubernetes: opts.NoKubernetes, OwnMembers: opts.OwnMembers, Installer: l.Factory.Installer,
			Extensions: l.Factory.Extensions, Network: network, Faults: &l.faults, Controller: &l.Controller,
			Console: l.console, Logf: l.log.Printf,
		})
		return l.fleet, nil
	}
	// The simulator's setters fail only for a server that is gone.
	return realtalos.New(realtalos.Options{
		Dir: l.Dir, LogDir: logDir, Image: opts.TalosImage, CloudPorts: l.Simulator.Ports(), Extensions: l.Factory.Extensions,
		Slot: l.Simulator.Slot, Network: network, Logf: l.log.Printf,
		Console: func(serverID, text string) { _ = l.Simulator.SetConsoleLog(serverID, text) },
		Fail: func(server cloudview.Server, cause error) {
			message := fmt.Sprintf("lab: server %s cannot run: %v", server.Name, cause)
			l.log.Print(message)
			fmt.Fprintln(cmp.Or(opts.Progress, io.Discard), message)
			_ = l.Simulator.SetServerStatus(server.ID, "ERROR", message)
		},
	})
}

// console adds to a stand-in's console log, which only the simulator lets us write.
func (l *Lab) console(serverID, line string) {
	if l.Simulator != nil {
		l.consoles[serverID] += line + "\n"
		_ = l.Simulator.SetConsoleLog(serverID, l.consoles[serverID]) // fails only for a server that is gone
	}
}
