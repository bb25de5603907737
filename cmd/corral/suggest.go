package main

import (
	"slices"
	"strings"
)

const maxSuggested = 5

// suggest returns text to append to a message, which lists the names that are close to typed. It
// returns "" if none is.
func suggest(typed string, names []string) string {
	typed = strings.ToLower(typed)
	distance := func(name string) int { return editDistance(typed, strings.ToLower(name)) }
	near := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return distance(name) > max(2, len(typed)/4) && !strings.Contains(strings.ToLower(name), typed)
	})
	if len(near) == 0 {
		return ""
	}
	slices.SortStableFunc(near, func(a, b string) int { return distance(a) - distance(b) })
	return " (near it: " + strings.Join(near[:min(len(near), maxSuggested)], ", ") + ")"
}

// editDistance returns the Levenshtein distance between a and b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
