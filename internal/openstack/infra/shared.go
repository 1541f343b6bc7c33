package infra

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// slots bounds how many do something at once. With one, it is a lock whose wait ends with the context.
type slots chan struct{}

func (s slots) take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s slots) free() { <-s }

// sharedRead lets any number of callers use the result of one read.
type sharedRead[T any] struct {
	read func(context.Context) (T, error)

	turn  slots
	value T
	// asked is when the read of value began, and failed when that of err ended.
	asked, failed time.Time
	err           error
}

func share[T any](read func(context.Context) (T, error)) *sharedRead[T] {
	return &sharedRead[T]{read: read, turn: make(slots, 1)}
}

// get returns a value that was asked for at most maxAge before this call. Callers must not change it.
// Those who have waited for a read that fails share its error, and do not each try again.
func (r *sharedRead[T]) get(ctx context.Context, maxAge time.Duration) (none T, err error) {
	called := time.Now()
	if err := r.turn.take(ctx); err != nil {
		return none, err
	}
	defer r.turn.free()
	if r.asked.After(called.Add(-maxAge)) {
		return r.value, nil
	}
	if r.failed.After(called) {
		return none, r.err
	}
	asked := time.Now()
	value, err := r.read(ctx)
	if err == nil {
		r.value, r.asked = value, asked
		return value, nil
	}
	if ctx.Err() == nil {
		r.err, r.failed = err, time.Now()
	}
	return none, err
}

// nodeLocks lets one caller at a time work on a node.
type nodeLocks struct {
	mu sync.Mutex
	// held has a channel for each name, which is closed when the work is over.
	held map[string]chan struct{}
}

// try takes the lock if it is free. Otherwise it returns what to wait for.
func (l *nodeLocks) try(name string) (busy <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if over, ok := l.held[name]; ok {
		return over
	}
	l.held[name] = make(chan struct{})
	return nil
}

func (l *nodeLocks) lock(ctx context.Context, name string) error {
	for busy := l.try(name); busy != nil; busy = l.try(name) {
		select {
		case <-busy:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (l *nodeLocks) unlock(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[name])
	delete(l.held, name)
}

func (l *nodeLocks) names() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.held))
}
