package measure

import (
	"slices"

	"github.com/corral/corral/bench/internal/report"
)

// Samples are repeated measurements of the same figures.
type Samples []report.Values

// Medians returns the median of each figure. There must be a sample.
func (s Samples) Medians() report.Values {
	medians := make(report.Values)
	all := make([]float64, len(s))
	for key := range s[0] {
		for i, values := range s {
			all[i] = values[key]
		}
		slices.Sort(all)
		medians[key] = (all[(len(all)-1)/2] + all[len(all)/2]) / 2
	}
	return medians
}
