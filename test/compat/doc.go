// Package compat pins what users and their running clusters rely on: plans and the order of their
// steps, all that is stored, the API of pkg/, the number of calls, and the upgrade from each release.
//
// It drives the plugins from outside, and knows nothing of how they are built. With -update it
// rewrites the golden files in testdata, and every line that changes is a change for users.
package compat
