package mono_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/mono"
)

func TestTheZeroTimeIsPastInABubbleToo(t *testing.T) {
	check := func(t *testing.T) {
		if now := mono.Now(); now <= 0 || now.Add(3*mono.Longest) < now {
			t.Errorf("now is %v", now.Sub(0))
		}
	}
	check(t)
	synctest.Test(t, func(t *testing.T) {
		check(t)
		before := mono.Now()
		time.Sleep(time.Minute)
		if d := mono.Now().Sub(before); d != time.Minute {
			t.Errorf("a minute took %v", d)
		}
	})
}
