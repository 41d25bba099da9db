package main

import "fmt"

type modelVerify struct{ modelRef }

func (c *modelVerify) Run(a *app) error {
	m, err := a.resolve(c.Model)
	if err != nil {
		return err
	}
	if err := a.opened.Verify(a.ctx, m.Ref()); err != nil {
		return err
	}
	return a.print(m, fmt.Sprintf("%s matches %s\n", m.Ref(), m.Digest))
}
