package timezone

import (
	"bytes"
	"strconv"
	"testing"
	"time"
	_ "time/tzdata"
)

func parsed(t *testing.T, data []byte) time.Time {
	t.Helper()
	at, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func inBerlin(t *testing.T) time.Time {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	return time.Date(2024, 7, 1, 12, 0, 0, 0, berlin)
}

// Two machines may have different zone databases.
func TestAZoneThatIsUnknownOrDisagreesHereIsFixed(t *testing.T) {
	data := Append(nil, inBerlin(t))
	for name, want := range map[string]string{
		"Europe/Berlin": "Europe/Berlin", "Europe/Lisbon": "CEST", "Europe/Nowhere": "CEST", "": "CEST",
	} {
		at := parsed(t, bytes.Replace(data, []byte("Europe/Berlin"), []byte(name), 1))
		if got := at.Format("15:04 -07 MST ") + at.Location().String(); got != "12:00 +02 CEST "+want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestAZoneIsSharedUntilACacheRemembersItsOwn(t *testing.T) {
	table.Clear()
	const ours, theirs Scope = "ours", "theirs"
	for _, own := range []time.Time{inBerlin(t), time.Unix(0, 0).In(time.FixedZone("IST", 19800))} {
		data := Append(nil, own)
		first, second := parsed(t, data), parsed(t, data)
		if _, known := ours.Restore(first); known || first != second || !Shared(first.Location()) || Shared(own.Location()) {
			t.Errorf("%v, before it is remembered", own)
		}
		ours.Remember(own)
		theirs.Remember(first)
		if at, known := ours.Restore(first); at != own || !known || !Shared(own.Location()) {
			t.Errorf("%v, after it is remembered", own)
		}
	}
}

func TestTheTableIsBounded(t *testing.T) {
	defer table.Clear()
	for offset := range maxZones + 10 {
		own := time.Unix(0, 0).In(time.FixedZone(strconv.Itoa(offset), offset))
		if at := parsed(t, Append(nil, own)); at.String() != own.String() {
			t.Fatalf("got %v, want %v", at, own)
		}
		Scope("c").Remember(own)
	}
	if table.Size() != maxZones {
		t.Errorf("%d zones", table.Size())
	}
}

func TestTruncatedDataIsAnErrorOrAnotherTime(t *testing.T) {
	at := inBerlin(t)
	data := Append(nil, at)
	for n := range data {
		if got, err := Parse(data[:n:n]); err == nil && got.Equal(at) {
			t.Errorf("%d bytes of %d give the time", n, len(data))
		}
	}
}
