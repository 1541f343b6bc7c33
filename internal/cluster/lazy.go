package cluster

import "sync"

// lazy keeps the first value that was made without an error.
type lazy[T comparable] struct {
	mu    sync.Mutex
	value T
}

func (l *lazy[T]) get(create func() (T, error)) (T, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var none T
	if l.value != none {
		return l.value, nil
	}
	value, err := create()
	if err != nil {
		return none, err
	}
	l.value = value
	return value, nil
}

// take returns the value, and forgets it.
func (l *lazy[T]) take() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	var value T
	value, l.value = l.value, value
	return value
}
