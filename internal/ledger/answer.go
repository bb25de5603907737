package ledger

// An answer is the reply of ask.lua.
type answer struct {
	epoch   int64
	head    point
	told    int64 // the records up to this one have been published
	follows bool  // records continue from the cursor
	records []record
	byHints bool // they do, but are left out
}

func parseAnswer(reply any) (a answer, ok bool) {
	f, _ := reply.([]any)
	if len(f) < 4 {
		return a, false
	}
	a.epoch, _ = f[0].(int64)
	a.head.seq, _ = f[1].(int64)
	a.head.stamp, _ = f[2].(string)
	if a.told, _ = f[3].(int64); len(f) > 4 {
		a.byHints = f[4] == int64(0)
		a.records, a.follows = parseRecords(f[4]) // a damaged log is a gap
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
