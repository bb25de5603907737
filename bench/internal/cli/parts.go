package cli

import (
	"context"
	"fmt"
)

// A Part is one kind of work, which -only can pick.
type Part struct {
	Name string
	Run  func(context.Context) error
}

// Parts declares -only, as Only does. It also returns a function that runs the selected parts in
// order, until one fails.
func (f *Flags) Parts(parts ...Part) (picked func(string) bool, run func(context.Context) error) {
	var names []string
	for _, p := range parts {
		names = append(names, p.Name)
	}
	picked = f.Only(names)
	return picked, func(ctx context.Context) error {
		for _, p := range parts {
			if !picked(p.Name) {
				continue
			}
			if err := p.Run(ctx); err != nil {
				return fmt.Errorf("%s: %w", p.Name, err)
			}
		}
		return nil
	}
}
