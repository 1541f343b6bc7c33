// Command screenshot reads what a program wrote to a terminal, and writes what
// was left on that terminal as an SVG picture. It obeys the few escape
// sequences that the plugins use, and refuses any other.
package main

import (
	"fmt"
	"html"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	columns               = 100
	cellWidth, cellHeight = 8.4, 18
	margin                = 16
)

func main() {
	recording, err := io.ReadAll(os.Stdin)
	var rows [][]cell
	if err == nil {
		rows, err = play(string(recording))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
	fmt.Print(draw(rows))
}

type cell struct {
	char rune
	// style is the number of the SGR sequence in force.
	style int
}

var escape = regexp.MustCompile(`^\x1b\[(\d*)([AJm])`)

func play(recording string) ([][]cell, error) {
	rows := [][]cell{nil}
	var row, column, style int
	down := func() {
		row++
		if row == len(rows) {
			rows = append(rows, nil)
		}
	}
	for recording != "" {
		char, length := utf8.DecodeRuneInString(recording)
		switch char {
		case '\x1b':
			match := escape.FindStringSubmatch(recording)
			if match == nil {
				return nil, fmt.Errorf("unknown escape sequence at %.12q", recording)
			}
			length = len(match[0])
			n, _ := strconv.Atoi(match[1])
			switch match[2] {
			case "A":
				row = max(0, row-max(1, n))
			case "J":
				rows = rows[:row+1]
				rows[row] = rows[row][:min(column, len(rows[row]))]
			case "m":
				style = n
			}
		case '\r':
			column = 0
		case '\n':
			down()
		case '\t':
			column = min(columns-1, column/8*8+8)
		default:
			if column == columns {
				column = 0
				down()
			}
			for len(rows[row]) <= column {
				rows[row] = append(rows[row], cell{char: ' '})
			}
			rows[row][column] = cell{char, style}
			column++
		}
		recording = recording[length:]
	}
	return rows, nil
}

func draw(rows [][]cell) string {
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace" font-size="14" fill="#d8dee9">
<style>text{white-space:pre}.s1{font-weight:bold;fill:#fff}.s2{fill:#8892a0}.s31{fill:#f47067}.s32{fill:#6bc46d}.s33{fill:#daaa3f}.s36{fill:#56d4dd}</style>
<rect width="100%%" height="100%%" rx="8" fill="#1c2128"/>
`, columns*cellWidth+2*margin, len(rows)*cellHeight+margin)
	for y, row := range rows {
		for start, end := 0, 0; start < len(row); start = end {
			var text []rune
			for ; end < len(row) && row[end].style == row[start].style; end++ {
				text = append(text, row[end].char)
			}
			fmt.Fprintf(&svg, `<text x="%.1f" y="%d" class="s%d" xml:space="preserve">%s</text>`+"\n",
				margin+float64(start)*cellWidth, margin+(y+1)*cellHeight-4, row[start].style, html.EscapeString(string(text)))
		}
	}
	return svg.String() + "</svg>\n"
}
