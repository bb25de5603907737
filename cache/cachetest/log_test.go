package cachetest

import (
	"fmt"
	"strings"
	"testing"
)

func TestNothingIsLoggedAfterTheEnd(t *testing.T) {
	var out strings.Builder
	log := &testLog{out: &out}
	fmt.Fprint(log, "early")
	log.end()
	fmt.Fprint(log, "late")
	if out.String() != "early" {
		t.Errorf("the test was given %q", out.String())
	}
}
