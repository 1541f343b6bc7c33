package tier

import (
	"fmt"
	"testing"
)

func TestEachNameIsInExactlyOneShare(t *testing.T) {
	sizes := map[string]int{}
	for i := range 600 {
		name := fmt.Sprint("TestSweep/case_", i)
		var shares []string
		for index := 1; index <= 6; index++ {
			share := fmt.Sprint(index, "/6")
			in, err := shareHolds(share, name)
			if err != nil {
				t.Fatal(err)
			}
			if in {
				shares = append(shares, share)
				sizes[share]++
			}
		}
		if len(shares) != 1 {
			t.Errorf("%s is in the shares %v", name, shares)
		}
	}
	for share, size := range sizes {
		if size < 70 || size > 130 {
			t.Errorf("the share %s has %d of 600 names", share, size)
		}
	}
}

func TestBadSharesAreRefused(t *testing.T) {
	for _, share := range []string{"6", "0/6", "7/6", "1/0", "-1/6", "1/6x", "commit/6"} {
		if _, err := shareHolds(share, "TestSweep"); err == nil {
			t.Errorf("the share %q is accepted", share)
		}
	}
}
