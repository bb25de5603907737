package pubsub

// Refused reports whether Redis has refused a subscription, and has confirmed none since.
func (h *Hub) Refused() bool { return h.refused.Load() }
