//go:build !unix

package schedule

func getOpenFileLimit() uint64 { return unlimitedOpenFiles }
