package callctx_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/internal/base/callctx"
)

func TestOnlyKeysThatEmbedScopedAreScoped(t *testing.T) {
	type scopedKey struct{ callctx.Scoped }
	for key, want := range map[any]bool{scopedKey{}: true, callctx.LoadKey{}: false, "text": false} {
		if got := callctx.IsScoped(key); got != want {
			t.Errorf("IsScoped(%T) = %v", key, got)
		}
	}
}

func TestBypassAppliesOnlyToDerivedContexts(t *testing.T) {
	derived := context.WithoutCancel(callctx.Bypass(t.Context()))
	if !callctx.Bypasses(derived) || callctx.Bypasses(t.Context()) {
		t.Errorf("derived: %v, parent: %v", callctx.Bypasses(derived), callctx.Bypasses(t.Context()))
	}
}

func TestTheInnermostLoadKeepsTheLastTTL(t *testing.T) {
	var outer, inner callctx.Load
	ctx := callctx.WithLoad(callctx.WithLoad(t.Context(), &outer), &inner)
	callctx.LoadOf(ctx).SetTTL(new(time.Second))
	callctx.LoadOf(ctx).SetTTL(new(time.Minute))
	callctx.LoadOf(ctx).SetTTL(nil)
	callctx.LoadOf(callctx.WithLoad(ctx, nil)).SetTTL(new(time.Hour))
	callctx.LoadOf(t.Context()).SetTTL(new(time.Hour))
	if ttl := inner.TTL(); ttl == nil || *ttl != time.Minute {
		t.Error("the inner load's TTL is not a minute")
	}
	if outer.TTL() != nil {
		t.Error("the outer load has a TTL")
	}
}
