package redisx

// HidesShards reports whether the client's one address has been found to stand for several shards.
func (l *Executor) HidesShards() bool { return l.cluster == nil && l.survey.layout.Load() == split }
