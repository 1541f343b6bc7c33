package problem

import "errors"

// WithCode gives an error, or each of those that errors.Join put together, a code for programs. nil stays nil.
func WithCode[Code ~string](code Code, err error) error {
	if err == nil {
		return nil
	}
	parts := Split(err)
	for i, part := range parts {
		parts[i] = &coded{part, string(code)}
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return errors.Join(parts...)
}

// HasCode reports whether err, or any error that it wraps, was given the code.
func HasCode[Code ~string](err error, code Code) bool {
	return errors.Is(err, &coded{code: string(code)})
}

type coded struct {
	error
	code string
}

func (c *coded) Unwrap() error { return c.error }

func (c *coded) Is(target error) bool {
	other, ok := target.(*coded)
	return ok && other.code == c.code
}
