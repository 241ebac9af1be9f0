// Package guide holds the code that the pages under docs/ show. Its tests keep the
// two equal. Like a user's module, it can import only the library's public packages.
package guide
