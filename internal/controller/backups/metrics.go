package backups

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	registry "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
)

type metrics struct {
	last, due, bytes, duration prometheus.Gauge
	failures                   prometheus.Counter
}

func newMetrics() *metrics {
	const prefix = "openstack_talos_backup_"
	gauge := func(name, help string) prometheus.Gauge {
		return prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}
	return &metrics{
		last:     gauge("last_timestamp_seconds", "When the newest scheduled backup in the store was taken, or 0."),
		due:      gauge("due_timestamp_seconds", "When the backup after it is or was due, or 0."),
		bytes:    gauge("size_bytes", "The size of the last snapshot that this process took, before encryption."),
		duration: gauge("duration_seconds", "How long it took to take and store."),
		failures: prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + "failures_total", Help: "Attempts that stored no backup."}),
	}
}

func (m *metrics) register() (err error) {
	for _, collector := range []prometheus.Collector{m.last, m.due, m.bytes, m.duration, m.failures} {
		err = errors.Join(err, registry.Registry.Register(collector))
	}
	return err
}

func (m *metrics) observe(report controllerconfig.BackupReport) {
	m.last.Set(float64(max(report.Time.Unix(), 0)))
	m.due.Set(float64(max(report.Due.Unix(), 0)))
}
