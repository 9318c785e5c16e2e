package pki_test

import (
	"fmt"
	"time"

	"github.com/etcdconform/etcdconform/framework/pki"
)

func ExampleRequest_Expired() {
	authority, err := pki.NewAuthority(pki.Request{CommonName: "authority"})
	if err != nil {
		panic(err)
	}
	leaf, err := authority.Issue(pki.Request{CommonName: "m0", Hosts: []string{"127.0.0.1"}}.Expired())
	if err != nil {
		panic(err)
	}
	fmt.Println(leaf.Certificate.NotAfter.Before(time.Now()))
	// Output: true
}
