package invalidation

import "time"

// An answer is the reply of ask.lua.
type answer struct {
	epoch   int64
	head    point
	told    int64         // the records up to this one have been published
	age     time.Duration // of the oldest voucher that was asked about
	leases  string        // their summary
	follows bool          // records continue from the cursor
	records []record
	byHints bool // they do, but are left out

	unmarked bool // The records do not follow, and the tag log has nothing of this epoch to read.
	formless bool // The records do not follow, and the tag log has no FormID of this epoch.
}

// needsTagLog reports whether marks, which may be nil, can lack deletes that the answer skips.
func (a *answer) needsTagLog(marks *Tombstones) bool {
	if a.follows || a.unmarked || marks == nil {
		return false
	}
	return !a.formless || !marks.OnlyForms
}

func parseAnswer(reply any) (a answer, ok bool) {
	f, _ := reply.([]any)
	if len(f) < 6 {
		return a, false
	}
	a.epoch, _ = f[0].(int64)
	a.head.seq, _ = f[1].(int64)
	a.head.stamp, _ = f[2].(string)
	a.told, _ = f[3].(int64)
	micros, _ := f[4].(int64)
	a.age = time.Duration(micros) * time.Microsecond
	a.leases, _ = f[5].(string)
	a.unmarked = len(f) > 6 && f[6] == "unmarked"
	a.formless = len(f) > 6 && f[6] == "formless"
	if len(f) > 6 && !a.unmarked && !a.formless {
		a.byHints = f[6] == int64(0)
		a.records, a.follows = parseRecords(f[6]) // a damaged log is a gap
	}
	return a, a.epoch > 0
}

func parseRecords(reply any) ([]record, bool) {
	texts, _ := reply.([]any)
	records := make([]record, len(texts))
	for i, text := range texts {
		var ok bool
		if records[i], ok = parseRecord(text); !ok {
			return nil, false
		}
	}
	return records, true
}
