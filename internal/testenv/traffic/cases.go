package traffic

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

const ms = time.Millisecond

// Times draws the time of one query.
type Times func(*rand.Rand) time.Duration

// About gives times within 2% of d.
func About(d time.Duration) Times { return Between(d*98/100, d*102/100) }

// Between gives times that are spread evenly over a range.
func Between(least, most time.Duration) Times {
	return func(rng *rand.Rand) time.Duration { return least + time.Duration(rng.Int64N(int64(most-least))) }
}

// LogNormal gives times with a heavy tail. The larger sigma is, the heavier.
func LogNormal(median time.Duration, sigma float64) Times {
	return func(rng *rand.Rand) time.Duration {
		return time.Duration(float64(median) * math.Exp(sigma*rng.NormFloat64()))
	}
}

// Mixed gives a share of the times from rare, and the rest from usual.
func Mixed(usual Times, share float64, rare Times) Times {
	return func(rng *rand.Rand) time.Duration {
		if rng.Float64() < share {
			return rare(rng)
		}
		return usual(rng)
	}
}

// Overload returns a cold start into a multiple of the capacity of a pool with 100 ms queries.
func Overload(name string, pool int, multiple float64) Case {
	phase := Phase{Lasts: 3 * Settling, Rate: multiple * float64(pool) * 10, Query: About(100 * ms)}
	return Case{Name: name, Pool: pool, Phases: []Phase{phase}, Target: 0.85}
}

// Overloads returns the cases in which the database's capacity must reach callers.
func Overloads() (cases []Case) {
	for _, pool := range []int{2, 8, 32, 100} {
		for _, multiple := range []float64{2, 10} {
			c := Overload(fmt.Sprintf("pool of %d at %gx", pool, multiple), pool, multiple)
			if pool > 8 {
				c.Phases[0].Lasts = Settling * 3 / 2 // So many reads give a precise figure sooner.
			}
			cases = append(cases, c)
			c.Name += " in random order"
			c.Random = true
			cases = append(cases, c)
		}
	}

	vary := func(name string, multiple float64, change func(*Case)) {
		c := Overload(name, 8, multiple)
		change(&c)
		cases = append(cases, c)
	}
	vary("1.2x", 1.2, func(*Case) {})
	vary("1.2x in random order", 1.2, func(c *Case) { c.Random = true })
	vary("unequal traffic", 2, func(c *Case) { c.Unequal = true })
	vary("five caches", 2, func(c *Case) { c.Waits = []time.Duration{1000 * ms, 1000 * ms, 1000 * ms, 1000 * ms, 1000 * ms} })
	vary("five caches with different deadlines", 5, func(c *Case) {
		c.Waits = []time.Duration{300 * ms, 500 * ms, 1000 * ms, 2000 * ms, 5000 * ms}
	})
	vary("heavy tail", 2, func(c *Case) { c.Phases[0].Query = LogNormal(61*ms, 1) }) // The mean is 100 ms.
	vary("five times slower", 0.5, func(c *Case) {
		healthy, slow := c.Phases[0], c.Phases[0]
		healthy.Lasts = Settling
		slow.Query = About(500 * ms)
		c.Phases = []Phase{healthy, slow}
	})
	vary("half the deadline", 2.0/5, func(c *Case) {
		c.Phases[0].Query = About(500 * ms)
		c.Target = 0.6
	})
	vary("loaders time out at 2x", 2, func(c *Case) { c.Timeout = 800 * ms })
	vary("loaders time out at 10x", 10, func(c *Case) { c.Timeout = 800 * ms })
	vary("loaders time out late in random order", 2, func(c *Case) {
		c.Timeout = 2000 * ms
		c.Random = true
	})
	vary("callers hang up", 2, func(c *Case) { c.HangUp = true })
	vary("callers never leave", 2, func(c *Case) {
		c.Patient = true
		c.Phases[0].Lasts = 10 * Settling // No load is wasted until one reaches LoadTimeout.
	})
	return cases
}

// Healthy returns the cases in which no read may be held up or shed.
func Healthy() []Case {
	quick, hangs := Between(20*ms, 150*ms), About(time.Hour)
	steady := func(rate float64, query Times) Phase { return Phase{Lasts: time.Minute, Rate: rate, Query: query} }
	upstream := func(name string, rate float64, query Times) Case {
		return Case{Name: name, Phases: []Phase{steady(rate, query)}}
	}
	burst := func(misses int) []Phase {
		return []Phase{{Lasts: Settling, Rate: 8, Burst: misses, Query: About(100 * ms)}}
	}
	return []Case{
		{Name: "half the capacity", Pool: 8, Phases: []Phase{steady(40, About(100*ms))}},
		{Name: "half the capacity with a heavy tail", Pool: 8, Random: true, Phases: []Phase{steady(40, LogNormal(61*ms, 1))}},
		{Name: "a burst that drains in time", Pool: 8, Phases: burst(64)},
		{Name: "a burst of patient callers", Pool: 2, Patient: true, Phases: burst(120)},
		upstream("slow", 40, Between(600*ms, 950*ms)),
		upstream("often slower than the deadline", 40, Between(500*ms, 1500*ms)),
		upstream("always slower than the deadline", 40, Between(1500*ms, 2500*ms)),
		upstream("a fifth are slow", 40, Mixed(quick, 0.2, Between(1500*ms, 2500*ms))),
		upstream("half are slow", 30, Mixed(quick, 0.5, Between(4000*ms, 6000*ms))),
		upstream("quick with a heavy tail", 40, LogNormal(100*ms, 1.5)),
		upstream("slow with a heavy tail", 40, LogNormal(300*ms, 1.5)),
		upstream("a tenth hang", 30, Mixed(quick, 0.1, hangs)),
		upstream("a third hang", 8, Mixed(quick, 0.33, hangs)),
		{Name: "a heavy tail times out", Timeout: 2000 * ms, Phases: []Phase{steady(40, LogNormal(300*ms, 1.5))}},
		{Name: "half time out", Timeout: 800 * ms, Phases: []Phase{steady(40, Mixed(quick, 0.5, hangs))}},
		{Name: "becomes slower than the deadline", Phases: []Phase{steady(40, quick), steady(40, Between(1500*ms, 2500*ms))}},
		{Name: "traffic rises fivefold", Phases: []Phase{steady(8, LogNormal(200*ms, 1.5)), steady(40, LogNormal(200*ms, 1.5))}},
	}
}

// Recoveries returns the cases in which an overload ends, and no read may be held up afterwards.
func Recoveries() []Case {
	recovery := func(name string, pool int, overload, calm Phase) Case {
		overload.Lasts = 2 * Settling
		calm.Lasts = Settling
		return Case{Name: name, Pool: pool, Phases: []Phase{overload, calm, calm}}
	}
	usual, heavyTail := About(100*ms), LogNormal(61*ms, 1)
	outage := recovery("an outage ends", 0, Phase{Rate: 40, Query: About(time.Hour)}, Phase{Rate: 40, Query: usual})
	outage.Timeout = 800 * ms
	return []Case{
		outage,
		recovery("the traffic falls", 2, Phase{Rate: 200, Query: usual}, Phase{Rate: 10, Query: usual}),
		recovery("the traffic falls with a heavy tail", 8, Phase{Rate: 240, Query: heavyTail}, Phase{Rate: 40, Query: heavyTail}),
		recovery("the database gets faster", 8, Phase{Rate: 40, Query: About(500 * ms)}, Phase{Rate: 40, Query: usual}),
	}
}
