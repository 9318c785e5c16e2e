package binaries_test

import (
	"fmt"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func ExampleParseVersion() {
	version, err := binaries.ParseVersion("v3.8.0-alpha.0")
	if err != nil {
		panic(err)
	}
	fmt.Println(version.MajorMinor(), version.Suffix)
	// Output: 3.8 -alpha.0
}
