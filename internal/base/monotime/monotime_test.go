package monotime_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

func TestTheZeroTimeIsPastInABubbleToo(t *testing.T) {
	check := func(t *testing.T) {
		if now := monotime.Now(); now <= 0 || now.Add(3*monotime.Longest) < now {
			t.Errorf("now is %v", now.Sub(0))
		}
	}
	check(t)
	synctest.Test(t, func(t *testing.T) {
		check(t)
		before := monotime.Now()
		time.Sleep(time.Minute)
		if d := monotime.Now().Sub(before); d != time.Minute {
			t.Errorf("a minute took %v", d)
		}
	})
}
