package service

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Locks lets one call at a time work on each named thing. Its zero value is ready.
type Locks struct {
	held sync.Map // a channel for each name, which is closed when that is released
}

// Take waits for the name, and returns what releases it.
func (l *Locks) Take(ctx context.Context, name string) (func(), error) {
	for own := make(chan struct{}); ; {
		other, isHeld := l.held.LoadOrStore(name, own)
		if !isHeld {
			return func() { l.held.Delete(name); close(own) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, status.Errorf(codes.Aborted, "another call is still at work on %s", name)
		}
	}
}
