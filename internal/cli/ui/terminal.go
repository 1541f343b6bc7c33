package ui

import (
	"os"

	"golang.org/x/term"
)

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// screen is a terminal that can be redrawn.
type screen struct {
	// size is asked before each frame, which follows a resize with no signal to catch.
	size  func() (width, height int)
	color bool
}

// screenOf returns nil for a pipe, and for a terminal that cannot move its cursor.
func screenOf(stream any) *screen {
	file, ok := stream.(*os.File)
	if !ok || !IsTerminal(file) || os.Getenv("TERM") == "dumb" || !enableEscapes(file) {
		return nil
	}
	return &screen{
		color: os.Getenv("NO_COLOR") == "",
		size: func() (int, int) {
			width, height, err := term.GetSize(int(file.Fd()))
			if err != nil || width == 0 || height == 0 {
				return 80, 24
			}
			return width, height
		},
	}
}

const (
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
	faint  = "2"
)

func (s *screen) paint(color, text string) string {
	if s == nil || !s.color || text == "" {
		return text
	}
	return "\x1b[" + color + "m" + text + "\x1b[0m"
}
