package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
)

// localMarkers are the write markers of a cache that has no Redis. Each lasts for at least life.
type localMarkers struct {
	life       time.Duration
	young, old map[keyid.ID]monotime.Time // Once young is as old as life, it replaces old.
	youngSince monotime.Time
}

func (m *localMarkers) add(ids []keyid.ID) {
	if m.life == 0 {
		return
	}
	now := m.rotate()
	if m.young == nil {
		m.young = make(map[keyid.ID]monotime.Time)
	}
	for _, id := range ids {
		m.young[id] = now
	}
}

func (m *localMarkers) get(id keyid.ID) monotime.Time {
	m.rotate()
	return max(m.young[id], m.old[id])
}

// rotate frees the markers that have expired, and returns the time.
func (m *localMarkers) rotate() monotime.Time {
	now := monotime.Now()
	if now.Sub(m.youngSince) >= m.life {
		m.old = m.young
		m.young = nil
		m.youngSince = now
	}
	return now
}
