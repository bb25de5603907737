package main

import (
	"context"
	"fmt"

	"github.com/corral/corral/cmd/corral/internal/doctor"
)

type findings []doctor.Finding

func (s *session) doctor(ctx context.Context, _ []string) error {
	all, failed := findings(doctor.Examine(ctx, s.rdb, s.prefix, s.timeout)), 0
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for i, f := range all {
		if all[i].Found = s.redact(f.Found); f.Status == doctor.Fail {
			failed++
		}
	}
	if s.print(all); failed > 0 {
		return fmt.Errorf("%s failed", count(failed, "check"))
	}
	return nil
}

func (all findings) table() (t table) {
	for _, f := range all {
		if t.add(string(f.Status), f.Check, f.Found); f.Status != doctor.OK {
			t.add("", "", "Cost: "+f.Cost)
			t.add("", "", "Change: "+f.Change)
		}
	}
	return t
}
