package scenario

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redistest"
)

func TestOnlyARowInTimeIsUseful(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		took time.Duration
		want resultKind
	}{
		"a row in time":      {nil, time.Second - 1, useful},
		"a row too late":     {nil, time.Second, late},
		"a refusal in time":  {cache.ErrOverloaded, 0, refused},
		"a refusal too late": {cache.ErrOverloaded, time.Second, late},
		"a timeout":          {context.DeadlineExceeded, time.Second - 1, late},
		"another error":      {errors.New("wrong row"), 0, failed},
	} {
		redistest.Equal(t, name, kindOf(c.err, c.took, time.Second), c.want)
	}
}

func TestRateIsOfTheSecondHalfAndWasteOfTheWhole(t *testing.T) {
	summary := summarize([]readResult{
		{Kind: useful, At: time.Second},
		{Kind: useful, At: 2 * time.Second},
		{Kind: refused, At: 3 * time.Second},
		{Kind: late, At: 3 * time.Second},
		{Kind: useful, At: 4 * time.Second},
	}, 4, 4*time.Second)
	redistest.Equal(t, "useful answers a second", summary.perSecond, 0.5)
	redistest.Equal(t, "useful answers", summary.count(useful), 3)
	redistest.Equal(t, "wasted queries", summary.wasted(), 1)
}
