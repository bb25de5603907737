package binlog

import "testing"

func TestANewGroupProvesTheThirdBeforeIt(t *testing.T) {
	var w snapshotWaiter
	for _, c := range []struct{ end, groupID, wantVisible uint64 }{
		{10, 7, 0}, {20, 7, 0},
		{30, 0, 0},
		{40, 8, 0}, {50, 8, 0}, {60, 8, 0},
		{70, 0, 20},
		{80, 0, 30},
		{90, 9, 60}, {100, 9, 60},
	} {
		w.noteGroupMember(position{offset: c.end}, c.groupID)
		equal(t, "the visible offset", w.visible.offset, c.wantVisible)
	}
}
