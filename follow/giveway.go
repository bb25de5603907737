package follow

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/election"
)

// giveWayAgain is the least time between two handovers by one instance for a rule that hangs. The
// rule may hang on every instance, and the seat would then go round without a pause.
const giveWayAgain = 30 * time.Second

// stallLimit is how long a leader may neither complete a round nor read a row, while another
// instance could lead. Tests shorten it.
var stallLimit = 2 * time.Minute

// giveWayIfUnfit hands the seat to a standby if this leader has a fault whose cause may be local.
func (c *campaign) giveWayIfUnfit(seat election.Seat) {
	hung := c.ruleHung.Swap(false) && monotime.Now() >= c.nextGiveWay
	stalled := c.stalled(seat)
	if !seat.Standbys || !hung && !stalled {
		return
	}
	reason := "a rule hangs"
	if stalled {
		reason = "its rounds have stopped"
	}
	c.plan.Logger.Warn("corral: this instance lets another lead the following of a database", "reason", reason)
	c.resign()
	now := monotime.Now()
	c.standsAgain = now.Add(ticksPerLease * c.plan.BarrierInterval)
	c.nextGiveWay = now.Add(giveWayAgain)
	c.nextClaim = now.Add(claimAgain)
}

// stalled reports whether the leader has made no progress for too long. One that has yet to lead
// is never stalled, as it waits for open transactions, which any other would wait for too.
//
// A source may also be silent because the database is decoding a large transaction, which a
// successor must begin again. So a leader gets at least as long as the fleet had gone without a
// report when it took over. The limit thus doubles with each handover, until it is enough.
func (c *campaign) stalled(seat election.Seat) bool {
	r := c.reign
	progress := c.book.progress.Load()
	if !c.leading.Load() || progress != r.progress {
		r.progress = progress
		r.progressAt = monotime.Now()
		return false
	}
	limit := c.stallLimit
	if seat.Report != "" {
		limit = max(limit, r.began.Sub(seat.ReportAt))
	}
	return monotime.Now().Sub(r.progressAt) > limit
}
