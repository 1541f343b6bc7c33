package redact

import (
	"context"
	"log/slog"

	"github.com/siderolabs/gen/xslices"
)

// Handler returns a log handler that passes records on without their secrets.
func (r *Redactor) Handler(next slog.Handler) slog.Handler { return handler{next, r} }

type handler struct {
	slog.Handler
	secrets *Redactor
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	shown := slog.NewRecord(record.Time, record.Level, h.secrets.Text(record.Message), record.PC)
	record.Attrs(func(attr slog.Attr) bool {
		shown.AddAttrs(h.attr(attr))
		return true
	})
	return h.Handler.Handle(ctx, shown)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(xslices.Map(attrs, h.attr)), h.secrets}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.secrets}
}

// attr keeps a value's type unless it holds a secret.
func (h handler) attr(attr slog.Attr) slog.Attr {
	text := attr.Value.Resolve().String()
	if shown := h.secrets.Text(text); shown != text {
		return slog.String(attr.Key, shown)
	}
	return attr
}
