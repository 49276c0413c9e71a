package cli

import (
	"context"
	"io"
	"log/slog"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

// Logging is the flags of a server's log.
type Logging struct {
	level  string
	format Format
}

// AddFlags defines --log-level and --log-format.
func (l *Logging) AddFlags(flags *pflag.FlagSet) {
	ChoiceVar(flags, &l.level, "log-level", "info", "least level to log", "debug", "info", "warn", "error")
	ChoiceVar(flags, &l.format, "log-format", JSON, "log format", JSON, Text)
}

// Logger returns the log, and sends to it client-go's own and that of the standard library.
func (l *Logging) Logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(l.level)) // it is one of the choices
	options := &slog.HandlerOptions{Level: level}
	var handler slog.Handler = slog.NewJSONHandler(w, options)
	if l.format == Text {
		handler = slog.NewTextHandler(w, options)
	}
	klog.SetSlogLogger(slog.New(debugHandler{handler}))
	slog.SetDefault(slog.New(handler))
	return slog.Default()
}

// debugHandler lowers every record to debug level. client-go logs each retry during an outage, which the caller already reports once.
type debugHandler struct{ slog.Handler }

func (d debugHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && d.Handler.Enabled(ctx, slog.LevelDebug)
}

func (d debugHandler) Handle(ctx context.Context, record slog.Record) error {
	if !d.Enabled(ctx, record.Level) {
		return nil
	}
	record.Level = slog.LevelDebug
	return d.Handler.Handle(ctx, record)
}

func (d debugHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return debugHandler{d.Handler.WithAttrs(attrs)}
}
func (d debugHandler) WithGroup(name string) slog.Handler {
	return debugHandler{d.Handler.WithGroup(name)}
}
