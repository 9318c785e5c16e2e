//go:build !linux

package settings

import "github.com/etcdconform/etcdconform/framework"

func limitDescriptors(uint64) error { return framework.ErrUnsupported }
