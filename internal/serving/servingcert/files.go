// Package servingcert keeps a server's certificate current: reloaded from files, made and renewed
// in a Secret that its replicas share, or signed by an authority that they share.
package servingcert

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"
)

// Files serves a certificate that something else renews, such as cert-manager.
type Files struct {
	certFile, keyFile string
	current           atomic.Pointer[tls.Certificate]
}

// LoadFiles reads the pair for the first time.
func LoadFiles(ctx context.Context, certFile, keyFile string) (*Files, error) {
	files := &Files{certFile: certFile, keyFile: keyFile}
	return files, files.Sync(ctx)
}

// Sync reads the pair again. If it is broken or half replaced, the last good one stays in use.
func (f *Files) Sync(context.Context) error {
	pair, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
	if err != nil {
		return fmt.Errorf("load %s and %s: %w", f.certFile, f.keyFile, err)
	}
	f.current.Store(&pair)
	return nil
}

// Current returns the certificate to serve.
func (f *Files) Current() *tls.Certificate { return f.current.Load() }
