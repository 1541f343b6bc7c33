// Package reliability tests that up and down survive interruptions, faults and
// other people's resources. docs/lab.md says how.
package reliability
