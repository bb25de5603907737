package l2

import "github.com/corral/corral/internal/l2/invalidation"

func (c *Config) spelling() invalidation.KeyFormat {
	return invalidation.KeyFormat{Name: c.KeyFormat, LoadTime: c.LoadTimeout, Life: max(c.TTL+c.Grace, c.NotFoundTTL)}
}

// noteClearForOthers notes that w has cleared the cache to reach other spellings of its keys.
func (r *redisL2) noteClearForOthers(w *Write) {
	w.clearedOthers = true
	if !r.loggedSpellings.Swap(true) {
		r.conn.Logger.Warn("corral: another version of the program has a different key type or KeyFunc for this cache, "+
			"so Delete and Set clear the cache until that version's entries are gone", "cache", r.Name, "key", r.KeyFormat)
	}
}

// clearBeforeSet reaches other spellings of a Set's keys. It comes before the values are stored,
// since a Clear in place of the Set's record would remove those too. If it fails, that record
// clears.
func (r *redisL2) clearBeforeSet(w *Write) {
	if err := r.record(w, invalidation.Clear, nil); err == nil {
		r.noteClearForOthers(w)
	}
}
