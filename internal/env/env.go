// Package env reads OTEL_* variables as people type them. As the specification
// asks, a bad value is reported and then ignored.
package env

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rocketmqotel/rocketmq-otel/internal/report"
)

// Get returns a variable without the spaces around it.
func Get(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// WithPrefix returns the sorted names of the variables that start with prefix and are not empty.
func WithPrefix(prefix string) (names []string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, prefix) && Get(name) != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// List returns a variable's comma-separated words, in lower case.
func List(name string) []string {
	return strings.Fields(strings.ReplaceAll(strings.ToLower(Get(name)), ",", " "))
}

// Choice returns the first word of a variable that is one of valid, or "".
func Choice(name string, valid ...string) (choice string) {
	for _, word := range List(name) {
		if !slices.Contains(valid, word) {
			Ignore(name, fmt.Errorf("%q is not one of %s", word, strings.Join(valid, ", ")))
		} else if choice == "" {
			choice = word
		}
	}
	return choice
}

// Ignore reports a variable's bad value.
func Ignore(name string, why error) {
	report.Handle(fmt.Errorf("rocketmq-otel: ignoring a value of %s: %w", name, why))
}
