package link

// HidesShards reports whether the client's one address has been found to stand for several shards.
func (l *Link) HidesShards() bool { return l.cluster == nil && l.survey.layout.Load() == split }
