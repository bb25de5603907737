package main

import (
	"context"
	"fmt"

	"github.com/corral/corral/cmd/corral/internal/doctor"
)

type findings []doctor.Finding

func (s *session) doctor(ctx context.Context, _ []string) error {
	all := findings(doctor.Run(ctx, s.rdb, s.prefix, s.timeout))
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	failed := 0
	for i, f := range all {
		all[i].Found = s.redact(f.Found)
		if f.Status == doctor.Fail {
			failed++
		}
	}
	s.print(all)
	if failed > 0 {
		return fmt.Errorf("%s failed", count(failed, "check"))
	}
	return nil
}

func (all findings) table() (t table) {
	for _, f := range all {
		t.add(string(f.Status), f.Check, f.Found)
		if f.Status != doctor.OK {
			t.add("", "", "Cost: "+f.Cost)
			t.add("", "", "Change: "+f.Change)
		}
	}
	return t
}
