package main

import (
	"strings"
	"testing"

	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestDoctorNamesWhatToChange(t *testing.T) {
	t.Parallel()
	const all = " on >" + password + " ~* &* +@all "
	s := newSite(t, Real(t, "maxmemory 64mb", "maxmemory-policy allkeys-lfu",
		"user noeval"+all+"-eval -evalsha", "user nohset"+all+"-hset -time", "user nozadd"+all+"-zadd -getex -info",
		"user nochannels"+all+"resetchannels", "user nopublish"+all+"-publish", "user cacheonly on >"+password+" ~p* &p* +@all"))
	s.run("doctor").expect(0, "allkeys-lfu", "Use allkeys-lru")
	url := s.url
	for name, want := range map[string][]string{
		"noeval":     {"fail", "+eval"},
		"nohset":     {"fail", "Grant +time +hset."},
		"nozadd":     {"warn", "Grant +zadd.", "+getex", "+info +wait"},
		"nochannels": {"warn", "SUBSCRIBE is refused"},
		"nopublish":  {"warn", "did not come back"},
		"cacheonly":  {"warn", "~corral_lock_*", "&corral_lock_*"},
	} {
		s.url = strings.Replace(url, "//", "//"+name+":"+password+"@", 1)
		s.run("doctor", "-timeout", "2s").expect(map[string]int{"fail": 1}[want[0]], want...).lacks(password)
		Equal(t, name+"'s scratch keys", len(s.keys()), 0)
	}
}
