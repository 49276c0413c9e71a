package lab

import "sync"

// ExpanderBinary builds nodesteward-expander beside Binary, once in a process, and returns its path.
var ExpanderBinary = sync.OnceValues(func() (string, error) { return build(".", "./cmd/nodesteward-expander") })
