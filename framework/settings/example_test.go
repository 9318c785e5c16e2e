package settings_test

import (
	"fmt"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func ExampleValues_TranslateForVersion() {
	values := settings.Values{"feature-gates": "InitialCorruptCheck=true"}
	fmt.Println(values.TranslateForVersion(binaries.Version{Major: 3, Minor: 5}).Flags())
	fmt.Println(values.TranslateForVersion(binaries.Version{Major: 3, Minor: 7}).Flags())
	// Output:
	// [--experimental-initial-corrupt-check=true]
	// [--feature-gates=InitialCorruptCheck=true]
}
